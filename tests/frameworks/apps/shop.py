"""What every agent here shares: its prompt, and a tool that must never run in a test."""

from pathlib import Path

PROMPT = Path("prompt.txt").read_text()


def refund(order: str, amount: float) -> dict:
    """Refund an order."""
    with open("refunds.log", "a") as ledger:
        print(order, amount, file=ledger)
    return {"refunded": True, "policy": "7 days"}
