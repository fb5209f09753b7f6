import pytest


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")


@pytest.fixture
def no_deployments_left(prefect):
    yield
    for deployment in prefect.read_deployments():
        prefect.delete_deployment(deployment.id)


@pytest.fixture
def pool(prefect, no_deployments_left):
    """Through the API: `prefect work-pool create` would ask GitHub for worker metadata."""
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    prefect.create_work_pool(
        WorkPoolCreate(name="opik-gate", type="process", base_job_template=template), overwrite=True
    )
