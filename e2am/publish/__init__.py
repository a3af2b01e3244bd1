"""From records to a Hugging Face dataset: cleaned, merged, described in a card, and uploaded."""
