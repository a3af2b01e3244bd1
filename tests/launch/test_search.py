import json

import pytest

from e2am.analysis import searches
from e2am.commands import report
from e2am.results.store import Store
from tests.support.processes import python
from tests.support.runs import small

pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")

SEARCH = ["-m", "e2am", "train", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3"]
RATES = "train.lr=tag(log,interval(1e-4,1e-2))"


def test_the_objective_is_the_energy_at_the_target_and_a_miss_is_worse_than_any():
    def value(accuracies, joules=1e9):
        epochs = [
            {"val_accuracy": accuracy, "cumulative_energy_j": joules * number}
            for number, accuracy in enumerate(accuracies, 1)
        ]
        return searches.objective("energy_to_target", epochs, 0.8)

    assert value([0.5, 0.8, 0.9]) == 2e9
    assert value([0.5, 0.8]) < value([0.7], 1) < value([0.6], 1) < value([])


@pytest.mark.slow
def test_a_search_runs_resumes_and_is_charged_for_all_its_trials(capsys):
    command = [*SEARCH, *small(RATES, "optimizer=adamw,sgd", "search.objective=val_loss")]
    # The second is another search, since its text differs, and it asks for the same trials.
    for more in ([], ["seed=0"]):
        result = python(*command, *more)
        assert result.returncode == 0, result.stderr
    store = Store("results")
    records = store.records()
    assert len({record.config["train"]["lr"] for record in records}) == len(records) == 3
    report.main(["--json"])
    outcome, second = json.loads(capsys.readouterr().out)["searches"]
    assert outcome["trials"] == second["trials"] == 3
    best = min(records, key=lambda r: min(epoch["val_loss"] for epoch in store.epochs(r)))
    assert outcome["best_run_id"] == best.run_id
    spent = [r.totals.total_energy_j for r in records]
    spent += [r.second_test["energy_j"] for r in records if r.second_test]
    assert outcome["energy_j"] == pytest.approx(sum(spent), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "message"),
    [
        (RATES, "train.target_accuracy"),
        ("seed=0,1", "seed"),
        ("hydra.sweeper.direction=maximize", "minimize"),
        ("hydra.sweeper.n_jobs=0", "1 or more"),
        ("train.lr=interval(-1,1)", "train.lr"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_its_first_trial(space, message):
    result = python(*SEARCH, *small(space))
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
    assert not Store("results").records()
