"""What schedulers do to a DAG that is under way, besides reporting on one task."""

from app.errors import BerthError
from app.graph import planner
from app.service.dags import additions, refusals, reports
from app.service.dags.additions import Addition
from app.settings import Limits
from tests.simulation.commands import dags
from tests.simulation.commands.world import Step

_MOST_ADDED = 32


def add_tasks(world):
    dag = world.any_live("dag")
    if dag is None or dag.size > _MOST_ADDED + world.scale.tasks:
        return None
    tasks = [dags.task(world, dag.size + number) for number in range(world.pick(0, 1, 2, 6))]
    ids = [str(number) for number in range(dag.size + len(tasks))]
    needs = {world.pick(*ids): [world.pick(*ids)]} if ids and (world.chance(0.4) or not tasks) else {}
    addition = Addition(tasks, needs)

    def look(tx):
        return additions.plan_input(tx, dag.id, addition), tx.connection.engine

    def draft(seen):
        given, database = seen
        with database.connect() as connection:  # as the server does, once the batch is committed
            finished = additions.read_finished(connection, given, addition)
        try:
            return dags.book(world, additions.draft(given, addition, finished, Limits()), None)
        except planner.NoPlaceError as error:
            stuck = tasks[int(error.task_id) - dag.size]
        except BerthError:
            return None
        return Step(lambda tx: refusals.no_room(tx, given.dag.options, stuck), "refuse dag", dry_run=True)

    return Step(look, then=draft, dry_run=True)


def report_several(world):
    dag = world.any_live("dag")
    tasks = [task for task in world.books.live["task"].values() if dag and task.dag == dag.id]
    sent = [dags.report_on(world, world.pick(*tasks)) for _ in range(4)] if tasks else []
    return sent and Step(lambda tx: reports.take(tx, dag.id, sent))


def renew_dag(world):
    dag = world.any_live("dag")
    return dag and Step(lambda tx: reports.renew(tx, dag.id))


def close_dag(world):
    dag, is_open = world.any_live("dag"), world.chance(0.1)
    return dag and Step(lambda tx: reports.set_open(tx, dag.id, is_open))
