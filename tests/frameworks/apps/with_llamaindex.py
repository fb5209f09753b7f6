from llama_index.core import Document, MockEmbedding, PromptTemplate, Settings, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager
from llama_index.llms.openai import OpenAI
from opik.integrations.llama_index import LlamaIndexCallbackHandler
from shop import PROMPT

Settings.callback_manager = CallbackManager(
    [LlamaIndexCallbackHandler(skip_index_construction_trace=True)]
)
Settings.llm, Settings.embed_model = OpenAI("gpt-4o-mini"), MockEmbedding(8)
index = VectorStoreIndex.from_documents([Document(text="Refunds take 7 days.")])
engine = index.as_query_engine(
    text_qa_template=PromptTemplate(PROMPT + "\n{context_str}\n{query_str}")
)


def answer(question):
    return engine.query(question)
