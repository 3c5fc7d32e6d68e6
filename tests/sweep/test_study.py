"""The rules of a shared study, with the test in the place of the workers."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import optuna
import pytest
from optuna.trial import TrialState, create_trial

from lit_crdp.errors import RunFailure, UserError
from lit_crdp.runs import SweepFolder
from lit_crdp.sweep import study as study_module
from lit_crdp.sweep.database import URL_VARIABLE, Postgres, Sqlite, database_for
from lit_crdp.sweep.outcome import Outcome
from lit_crdp.sweep.plan import Budget, Objective, Pruning
from lit_crdp.sweep.rules import has_work, hours_spent, is_over
from lit_crdp.sweep.search import joined
from lit_crdp.sweep.space import Parameter
from lit_crdp.sweep.study import SharedStudy
from tests.sweep.toy import random_plan, toy_plan


@pytest.fixture
def join(tmp_path):
    @contextmanager
    def opened(plan, name="sweep"):
        with joined(plan, SweepFolder(tmp_path / name), database_for(tmp_path / name)) as study:
            yield study

    return opened


def drain(study, worker="a", score=lambda point: 1.0):
    points = []
    while claim := study.claim(worker):
        study.finish(claim, Outcome(scores=[[score(claim.point)]]))
        points.append(claim.point)
    return points


def age_heartbeats(folder):
    with closing(database_for(folder).connect()) as connection:
        connection.execute("UPDATE trial_heartbeats SET heartbeat = '2020-01-01 00:00:00'")
        connection.commit()


def test_eight_connections_create_the_tables_once_and_share_exactly_the_budget(storage, tmp_path):
    def work(worker):
        with closing(SharedStudy(random_plan(10), database_for(tmp_path), "one sweep")) as study:
            return drain(study, str(worker))

    with ThreadPoolExecutor(8) as threads:
        points = [point["x"] for points in threads.map(work, range(8)) for point in points]
    assert len(points) == len(set(points)) == 10
    assert work("after a restart") == []


def test_a_lock_that_the_server_dropped_adds_no_trial(postgres, join, monkeypatch):
    with join(random_plan(1)) as study:
        drain(study)
        monkeypatch.setattr(study_module, "has_work", lambda plan, trials: True)  # as read by a racing worker
        assert study.claim("b") is None
        assert is_over(study.plan, study.trials())


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_a_larger_budget_adds_new_points_that_do_not_depend_on_restarts(join, sampler):
    points = []
    for trials in (4, 8, 12):
        with join(random_plan(trials, sampler=sampler)) as study:
            points += drain(study)
    with join(random_plan(12, sampler=sampler), "at once") as study:
        assert drain(study) == points
    assert len({point["x"] for point in points}) == 12


def test_tpe_learns(join):
    with join(random_plan(30, sampler="tpe")) as study:
        points = drain(study, score=lambda point: -abs(point["x"] - 0.3))
    assert sum(abs(point["x"] - 0.3) < 0.15 for point in points[-15:]) >= 10


def test_a_conditional_grid_runs_each_point_once(join):
    parameters = [
        Parameter("kind", ["gaussian", "uniform", None]),
        Parameter("delta", low=0.1, high=0.3, step=0.1, when={"kind": ["gaussian"]}),
        Parameter("ratios", [[1, 0], [1, 1]], when={"kind": ["uniform"]}),
    ]
    with join(toy_plan(parameters=parameters, budget=Budget(100))) as study:
        points = drain(study)
    expected = [{"kind": "gaussian", "delta": delta} for delta in (0.1, 0.2, 0.3)]
    expected += [{"kind": "uniform", "ratios": [1, 0]}, {"kind": "uniform", "ratios": [1, 1]}, {"kind": None}]
    assert sorted(points, key=str) == sorted(expected, key=str)


def test_a_paused_worker_loses_its_trial_quietly(storage, join, tmp_path):
    with join(random_plan(1)) as study:
        paused = study.claim("paused")
        assert study.silent_workers() == []
        age_heartbeats(tmp_path / "sweep")
        study.release(study.silent_workers(), "fell silent.")
        heir = study.claim("heir")
        assert (heir.trial.number, heir.point) == (0, paused.point)
        assert study.silent_workers() == []

        assert not study.carry_on(paused, 1, 0.5)
        study.finish(paused, Outcome(scores=[[0.1]]))
        study.finish(heir, Outcome(scores=[[0.9]]))
        study.finish(paused, Outcome(scores=[[0.1]]))
        assert [trial.value for trial in study.trials()] == [0.9]


def test_a_worker_killed_before_its_first_heartbeat_is_noticed(join, monkeypatch):
    with join(toy_plan(budget=Budget(1))) as study:
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(optuna.storages.RDBStorage, "record_heartbeat", lambda *_: exit())
            study.claim("a")
        study.release(study.silent_workers(), "fell silent.")
        assert drain(study, "b") == study.plan.grid[:1]


def test_time_zones_fail_no_live_trial(postgres, join, monkeypatch):
    monkeypatch.setenv("PGTZ", "America/Los_Angeles")
    with join(random_plan(1)) as west:
        west.claim("a")
        monkeypatch.delenv("PGTZ")
        with join(random_plan(1)) as berlin:
            assert berlin.silent_workers() == []


def test_the_first_heartbeat_after_a_restart_arrives(postgres, join, tmp_path):
    with join(random_plan(1)) as study:
        claim = study.claim("a")
        age_heartbeats(tmp_path)
        postgres.stop()
        postgres.start()
        study.beat(claim)
        assert study.silent_workers() == []


def test_a_missing_privilege_is_reported_without_waiting(postgres, join, monkeypatch, tmp_path):
    with closing(database_for(tmp_path).connect()) as connection:
        connection.execute("CREATE USER guest PASSWORD 'guest'")
        connection.commit()
    monkeypatch.setenv(URL_VARIABLE, f"postgres://guest:guest@127.0.0.1:{postgres.port}/postgres")
    with pytest.raises(RunFailure, match=r"PostgreSQL cannot be used: .*schema"), join(toy_plan()):
        pass


def test_pruning_stops_a_trial_below_the_median(join):
    with join(random_plan(4, pruning=Pruning("val_accuracy", after_trials=2, after_epochs=2))) as study:
        decisions = []
        for value in (0.5, 0.7, 0.55, 0.65):
            claim = study.claim("a")
            decisions.append([study.carry_on(claim, epoch, value) for epoch in (1, 2)])
            study.finish(
                claim, Outcome(scores=[[value]]) if all(decisions[-1]) else Outcome(TrialState.PRUNED)
            )
    assert decisions == [[True, True], [True, True], [True, False], [True, True]]


def test_hours_count_overlapping_trials_once_and_pauses_not_at_all():
    spans = [(0, 3600), (1800, 3600), (2000, 60), (90_000, 1800)]
    results = [{"result": {"started": started, "seconds": seconds}} for started, seconds in spans]
    trials = [create_trial(value=1, user_attrs=result) for result in results]
    assert hours_spent(trials) == 2
    assert not has_work(toy_plan(budget=Budget(hours=2)), trials)
    assert has_work(toy_plan(budget=Budget(hours=2.1)), trials)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"parameters": [replace(toy_plan().parameters[0], high=6)]}, "parameters.x.high"),
        ({"parameters": toy_plan().parameters[::-1]}, "The order of parameters"),
        ({"objectives": [Objective("accuracy", direction="minimize")]}, "objectives"),
        ({"base": {"trainer": {"max_epochs": 2}}}, "base.trainer"),
        ({"seeds": [0, 1]}, "seeds"),
    ],
)
def test_a_changed_sweep_is_refused(join, changes, named):
    with join(toy_plan()):
        pass
    with pytest.raises(UserError, match=f"^{named} has changed"), join(toy_plan(**changes)):
        pass


def test_a_folder_and_its_study_belong_together(postgres, join, monkeypatch, tmp_path):
    with join(toy_plan()):
        pass
    with pytest.raises(UserError, match="belongs to another sweep folder"), join(toy_plan(), "not shared"):
        pass
    with join(toy_plan(name="renamed"), "not shared"):
        pass
    monkeypatch.delenv(URL_VARIABLE)
    with pytest.raises(UserError, match=f"is in PostgreSQL. Set {URL_VARIABLE}"), join(toy_plan()):
        pass


def test_other_files_and_later_formats_are_left_alone(join, tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "thesis.tex").touch()
    with pytest.raises(UserError, match="holds other files"), join(toy_plan()):
        pass
    (tmp_path / "sweep" / "sweep.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="later release"), join(toy_plan()):
        pass


def test_optuna_opens_the_study_in_a_folder_with_any_name(join, tmp_path):
    with join(toy_plan(budget=Budget(2)), "é {0} 50%?#") as study:
        drain(study)
    (tmp_path / "é {0} 50%?#").rename(tmp_path / "plain")
    study = optuna.load_study(study_name="toy", storage=f"sqlite:///{tmp_path}/plain/study.db")
    assert (study.metric_names, len(study.trials)) == (["accuracy"], 2)


def test_a_full_or_damaged_sqlite_file_is_named(join, tmp_path, monkeypatch):
    with join(random_plan(500)):
        pass
    connect = Sqlite.connect

    def cramped(database):
        connection = connect(database)
        connection.execute("PRAGMA max_page_count = 1")  # no more than it has
        return connection

    monkeypatch.setattr(Sqlite, "connect", cramped)
    with pytest.raises(OSError) as raised, join(random_plan(500)) as study:
        drain(study)
    assert raised.value.errno == errno.ENOSPC
    monkeypatch.undo()
    (tmp_path / "sweep" / "study.db").write_bytes(b"x" * 5000)
    with pytest.raises(RunFailure, match=r"study\.db cannot be used"), join(random_plan(500)):
        pass


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_each_spelling_of_the_url_works_and_hides_the_password(postgres, monkeypatch, tmp_path, scheme):
    monkeypatch.setenv(URL_VARIABLE, os.environ[URL_VARIABLE].replace("postgres", scheme, 1))
    database = database_for(tmp_path)
    assert isinstance(database, Postgres)
    assert "s3cret" not in repr(database)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://sweeper:hunter2@127.0.0.1:{port}/postgres",
        "postgres://sweeper@127.0.0.1:{port}/postgres?password=hunter2",
        "postgres://sweeper:x@hunter2@127.0.0.1:{port}/postgres",
        "postgres://sweeper:hunter2",
        "mysql://sweeper:hunter2@127.0.0.1:{port}/postgres",
        "password=hunter2",
    ],
)
def test_a_bad_url_is_refused_without_showing_it(server, monkeypatch, tmp_path, url):
    monkeypatch.setenv(URL_VARIABLE, url.format(port=server.port))
    with pytest.raises(UserError, match=URL_VARIABLE) as raised:
        database_for(tmp_path)
    assert "hunter2" not in str(raised.value)
