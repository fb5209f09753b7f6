import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from shop import PROMPT, refund

exporter = OTLPSpanExporter(
    f"{os.environ['OPIK_URL_OVERRIDE']}/v1/private/otel/v1/traces",
    headers={"projectName": os.environ["OPIK_PROJECT_NAME"]},
)
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter))
trace.set_tracer_provider(provider)
Agent.instrument_all()
agent = Agent("openai-chat:gpt-4o-mini", instructions=PROMPT, tools=[refund])


def answer(question):
    return agent.run_sync(question)
