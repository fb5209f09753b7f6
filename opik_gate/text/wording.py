"""Numbers and sentences, as every message writes them."""

from decimal import Decimal


def percent(rate: float) -> str:
    return f"{round(rate * 100, 2):g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def milliseconds(ms: float) -> str:
    return f"{ms:,.{0 if ms >= 100 else 1}f} ms"


def dollars(amount: float) -> str:
    return f"${Decimal(f'{amount:.3g}'):,f}"


def sentences(*parts: str | None) -> str:
    return " ".join(part for part in parts if part)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
