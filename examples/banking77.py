"""Fine-tunes MiniLM on Banking77 with Hugging Face's Trainer. docs/findings.md compares its ways.

It is an ordinary script, which knows nothing of e2am. Its last line is its result, as JSON.
"""

import argparse
import json
import tempfile

import datasets
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 32


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", help="a folder with train.csv and test.csv, or the data set's name on the Hub")
    add("--way", choices=["fixed", "bucketing", "lora", "checkpointing"], default="fixed")
    add("--seed", type=int, default=0)
    add("--epochs", type=float, default=1)
    add("--bf16", action="store_true", help="for a GPU, or a CPU that has bfloat16")
    add("--lr", type=float, help="default: 4e-3 for lora, and 4e-4 for the others")
    add("--model", default=MODEL)
    return parser.parse_args()


def load_data(args, tokenizer):
    splits = datasets.load_dataset(args.data)
    label = "category" if "category" in splits["train"].column_names else "label"
    numbers = {name: n for n, name in enumerate(sorted(splits["train"].unique(label)))}
    padding = False if args.way == "bucketing" else "max_length"

    def encode(rows):
        tokens = tokenizer(rows["text"], padding=padding, truncation=True, max_length=MAX_TOKENS)
        return {**tokens, "labels": [numbers[name] for name in rows[label]]}

    # Not from the cache, or only the first run would pay for it.
    columns = splits["train"].column_names
    encoded = splits.map(encode, batched=True, remove_columns=columns, keep_in_memory=True)
    return encoded, len(numbers)


def load_model(args, classes):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.model, num_labels=classes
    )
    if args.way == "lora":
        import peft

        lora = peft.LoraConfig(
            task_type="SEQ_CLS",
            r=8,
            lora_alpha=16,
            target_modules=["query", "value"],
            modules_to_save=["pooler"],
        )
        model = peft.get_peft_model(model, lora)
    return model


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


def main():
    args = parse_arguments()
    transformers.set_seed(args.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    data, classes = load_data(args, tokenizer)
    with tempfile.TemporaryDirectory() as scratch:
        settings = transformers.TrainingArguments(
            scratch,
            seed=args.seed,
            num_train_epochs=args.epochs,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=32,
            learning_rate=args.lr or (4e-3 if args.way == "lora" else 4e-4),
            warmup_steps=0.1,
            bf16=args.bf16,
            use_cpu=not transformers.utils.is_torch_cuda_available(),
            train_sampling_strategy="group_by_length" if args.way == "bucketing" else "random",
            gradient_checkpointing=args.way == "checkpointing",
            save_strategy="no",
            report_to="none",
        )
        trainer = transformers.Trainer(
            load_model(args, classes),
            settings,
            train_dataset=data["train"],
            processing_class=tokenizer,
            compute_metrics=accuracy,
        )
        trainer.train()
        scores = trainer.evaluate(data["test"])
    parameters = trainer.model.num_parameters()
    print(json.dumps({"accuracy": scores["eval_accuracy"], "num_parameters": parameters}))


if __name__ == "__main__":
    main()
