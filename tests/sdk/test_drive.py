"""`client.drive`, with Python functions as the work."""

import asyncio

from berth import AsyncClient, in_task, in_thread

GRAPH = {
    "defaults": {"resources": {"cpu": 1}, "duration": "1m", "retry": {"max_retries": 1}},
    "tasks": [{"id": "first"}, {"id": "second", "needs": ["first"]}],
}


def test_functions_run_in_order_and_an_exception_is_a_failed_attempt(client, caplog):
    calls = []

    def work(task, stop):
        calls.append((task.id, task.attempt, task.placements[0].node))
        if len(calls) == 1:
            raise RuntimeError

    assert client.drive(client.dags.create(GRAPH), in_thread(work)).state == "succeeded"
    assert calls == [("first", 0, "a"), ("first", 1, "a"), ("second", 0, "a")]
    assert "RuntimeError" in caplog.text
    caplog.clear()  # or it is taken for a fault of the server's


def test_a_function_is_asked_to_stop_when_its_dag_is_cancelled(client):
    dag, asked = client.dags.create(GRAPH), []

    def work(task, stop):
        client.dags.cancel(dag.id)
        asked.append(stop.wait(30))

    assert (client.drive(dag, in_thread(work)).state, asked) == ("cancelled", [True])


def test_cancelling_an_async_run_cancels_its_work_and_the_dag(client, berth):
    dag, ran = client.dags.create(GRAPH), []

    async def use():
        async def work(task):
            try:
                if task.id == "second":
                    driving.cancel()
                    await asyncio.sleep(600)
            finally:
                ran.append(task.id)

        async with AsyncClient(berth.url) as other:
            driving = asyncio.create_task(other.drive(dag, in_task(work)))
            await asyncio.wait([driving])
            assert ran == ["first", "second"]

    asyncio.run(use())
    assert client.dags.get(dag.id).counts["succeeded"] == 1
    assert client.dags.get(dag.id).state == "cancelled"
