"""Putting a guard at the top of a tool's own function, whoever has decorated or imported it.

The function object stays, and only its code is replaced. So frameworks read the same signature,
and it makes no difference whether the application was imported before the run began.
"""

import ast
import gc
import inspect
import re
import sysconfig
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.judging.answer import tool_key
from opik_gate.running.tools.replay import WITH_ARTIFACT
from opik_gate.running.tools.rules import Rule
from opik_gate.users_code import imported

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_REPLAY = "__import__('opik_gate.running.tools.replay', fromlist=['_'])"
_CALLED_BY_A_FRAMEWORK = ("_run", "_arun", "run", "run_async", "execute", "forward", "__call__")
_NAMING_KEYWORDS = ("name", "name_override", "name_or_callable")
# What a framework passes beside the model's arguments.
_CONTEXT_NAMES = ("self", "cls", "tool_context", "run_manager")
_CONTEXT_TYPES = re.compile(
    r"\b((Run|Tool|Callback)?Context(Wrapper)?|(Tool)?Runtime|Injected\w+|RunnableConfig"
    r"|(Async)?CallbackManager\w*)\b"
)


def intercept(rules: Sequence[Rule], named_app: Any, app: Any) -> set[str]:
    """The keys of the tools that were found. It blocks if one that must not run was not."""
    names, apps = (
        list(one.values()) if isinstance(one, Mapping) else [one] for one in (named_app, app)
    )
    own_functions = [inspect.unwrap(one) for one in apps if inspect.isfunction(one)]
    modules = [name.partition(":")[0] for name in names if isinstance(name, str)]
    modules += [function.__module__ for function in own_functions]
    for rule in rules:
        if rule.function:
            imported(rule.function.partition(":")[0] + ":__name__", f"The tool {rule.name} in")
    by_file: dict[tuple[str, str], list[FunctionType]] = defaultdict(list)
    gc.unfreeze()
    for one in [one for one in gc.get_objects() if type(one) is FunctionType] if rules else ():
        by_file[one.__code__.co_filename, one.__globals__.get("__name__") or ""].append(one)
    entrypoints = {_place(one.__code__) for one in own_functions if inspect.isfunction(one)}
    found: set[str] = set()
    for (file, module), functions in by_file.items():
        own = _is_the_projects(file, module, modules)
        wanted = [r for r in rules if (r.function.startswith(f"{module}:") if r.function else own)]
        with suppress(OSError, SyntaxError):  # not a source file
            found |= _rewrite(file, functions, wanted, entrypoints) if wanted else set()
    if lost := [r.name for r in rules if r.mode != "live" and tool_key(r.name) not in found]:
        raise Blocked(
            f"These tools must not simply run, and the application has imported no function of "
            f"theirs: {', '.join(lost)}.",
            "Name each one's on its entry in the policy, as `function: MODULE:NAME`. For one that "
            "is gone, or that a server holds and may run, write `live`.",
        )
    return found


def _is_the_projects(file: str, module: str, apps: Sequence[str]) -> bool:
    package = module.partition(".")[0]
    if package == "opik_gate":
        return module in apps
    installed = "-packages" in file or file.startswith(_STANDARD_LIBRARY)
    return not installed or any(package == app.partition(".")[0] for app in apps)


def _rewrite(
    file: str, functions: list[FunctionType], rules: list[Rule], entrypoints: set[Any]
) -> set[str]:
    with tokenize.open(file) as opened:
        source = opened.read()
    names = (tool_key((rule.function or rule.name).rpartition(":")[2]) for rule in rules)
    if not re.search("|".join(name.replace("_", r"[\W_]+") for name in names), source, re.I):
        return set()
    tree, tools = ast.parse(source), defaultdict(set)  # by the place of a function that holds one
    for definition, owner, around in list(_definitions(tree)):
        rule = next((one for one in rules if _is_tool(definition, owner, one)), None)
        if rule and (file, definition.name, _first_line(definition)) in entrypoints:
            if rule.mode != "live":
                raise Blocked(
                    f"The tool {rule.name} has the name of the application's own function.",
                    "Name the tool's function on its entry, as `function: MODULE:NAME`.",
                )
        elif rule:
            _add_guard(definition, rule)
            for one in (*around, definition):  # a nested tool is made anew from its parent's code
                tools[file, one.name, _first_line(one)].add(tool_key(rule.name))
    codes = {_place(c): c for c in _codes(compile(tree, file, "exec", dont_inherit=True))}
    found = set()
    for function in functions:
        if (place := _place(function.__code__)) in tools:
            function.__code__ = codes[place]
            found |= tools[place]
    return found


def _definitions(
    node: ast.AST, around: tuple[Definition, ...] = ()
) -> Iterator[tuple[Definition, ast.AST, tuple[Definition, ...]]]:
    """Each function, with the node that holds it and the functions around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield child, node, around
        yield from _definitions(
            child, (*around, child) if isinstance(child, Definition) else around
        )


def _is_tool(definition: Definition, owner: ast.AST, rule: Rule) -> bool:
    of_a_class = isinstance(owner, ast.ClassDef) and definition.name in _CALLED_BY_A_FRAMEWORK
    if rule.function:
        path = rule.function.partition(":")[2].split(".")
        if path[1:] and isinstance(owner, ast.ClassDef):
            return path[-2:] == [owner.name, definition.name]
        return path[-1] == definition.name or (
            of_a_class and path[-1] == getattr(owner, "name", "")
        )
    given: list[ast.expr | None] = []
    for call in (one for one in definition.decorator_list if isinstance(one, ast.Call)):
        # In `@app.post("/refund")` the text is a route, and no name.
        given += call.args[:1] if "tool" in ast.unparse(call.func).lower() else []
        given += [keyword.value for keyword in call.keywords if keyword.arg in _NAMING_KEYWORDS]
    for line in owner.body if of_a_class and isinstance(owner, ast.ClassDef) else ():
        if isinstance(line, ast.Assign | ast.AnnAssign) and re.match(r"name\b", ast.unparse(line)):
            given.append(line.value)
    names = [str(one.value) for one in given if isinstance(one, ast.Constant)]
    # Any class may have a `refund` or a `search`. Taken for the tool, it would hide the real one.
    if not isinstance(owner, ast.ClassDef) or "tool" in _decorators(definition):
        names.append(definition.name)
    return tool_key(rule.name) in map(tool_key, names)


def _decorators(definition: Definition) -> str:
    return " ".join(map(ast.unparse, definition.decorator_list)).lower()


def _add_guard(definition: Definition, rule: Rule) -> None:
    own = list(_in_its_scope(definition.body))
    streams = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own)
    for node in own:
        if isinstance(node, ast.Return) and node.value and not streams:
            report = ast.parse(f"{_REPLAY}.returned", mode="eval").body
            node.value = _at(node, ast.Call(report, [node.value], []), keep=node.value)
    names, defaults = _arguments(definition.args)
    more = definition.args.kwarg
    # A framework may spread a lone parameter's fields, and **kwargs takes any.
    if names[1:] and not more and (unknown := set(rule.checked_arguments) - set(names)):
        raise Blocked(
            f"A check gives {rule.name} the argument {min(unknown)}, which it does not take.",
            f"Correct the check. Its arguments are {', '.join(names)}.",
        )
    given = ", ".join(
        [*(f"{name!r}: {name}" for name in names), *([f"**{more.arg}"] if more else [])]
    )
    returns = ast.unparse(definition.returns) if definition.returns else None
    returns = WITH_ARTIFACT if WITH_ARTIFACT in _decorators(definition) else returns
    answer = f"return {_REPLAY}.answer()"
    if streams:
        answer = f"\n        for _replayed in {_REPLAY}.chunks(): yield _replayed\n        return"
    [guard] = ast.parse(
        f"with {_REPLAY}.Intercepted({rule.name!r}, {{{given}}}, {defaults!r}, {returns!r}):\n"
        f"    if {_REPLAY}.is_replayed(): {answer}"
    ).body
    assert isinstance(guard, ast.With)
    docstring = 0 if ast.get_docstring(definition) is None else 1
    _at(definition, guard).body += definition.body[docstring:]
    definition.body[docstring:] = [guard]


def _arguments(parameters: ast.arguments) -> tuple[list[str], dict[str, Any]]:
    """The names of the model's arguments, and those defaults that are plain values."""
    positional = [*parameters.posonlyargs, *parameters.args]
    names = [
        one.arg
        for one in filter(None, [*positional, parameters.vararg, *parameters.kwonlyargs])
        if one.arg not in _CONTEXT_NAMES
        if not (one.annotation and _CONTEXT_TYPES.search(ast.unparse(one.annotation)))
    ]
    defaults = {}
    pairs = zip(positional[::-1], parameters.defaults[::-1], strict=False)
    for one, default in [*pairs, *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)]:
        with suppress(ValueError, SyntaxError):  # it has none, or one that is worked out
            defaults[one.arg] = ast.literal_eval(repr(ast.literal_eval(default or "")))
    return names, defaults


def _in_its_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        if not isinstance(node, Definition | ast.Lambda | ast.ClassDef):
            yield node
            yield from _in_its_scope(ast.iter_child_nodes(node))


def _at(place: ast.AST, new: Any, keep: ast.AST | None = None) -> Any:
    """So that tracebacks show the user's own lines."""
    kept = set(ast.walk(keep)) if keep else set()
    for node in ast.walk(new):
        if node not in kept:
            ast.copy_location(node, place)
    return new


def _codes(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes(inner)


def _first_line(definition: Definition) -> int:
    return min([definition.lineno, *(one.lineno for one in definition.decorator_list)])


def _place(code: CodeType) -> tuple[str, str, int]:
    return code.co_filename, code.co_name, code.co_firstlineno
