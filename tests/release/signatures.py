"""Whether every call that one signature takes means the same to another. Both are text, such as "(a, *, b=1)"."""

import ast
from inspect import Parameter

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parse(text):
    """The parameters, with each default as its source text."""
    arguments = ast.parse(f"def f{text}: pass").body[0].args
    positional = [(each, Parameter.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    positional += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    keyword = [(each, Parameter.KEYWORD_ONLY) for each in arguments.kwonlyargs]
    no_defaults = [None] * (len(positional) - len(arguments.defaults))
    defaults = no_defaults + arguments.defaults + arguments.kw_defaults
    parameters = [
        Parameter(each.arg, kind, default=ast.unparse(default) if default else Parameter.empty)
        for (each, kind), default in zip(positional + keyword, defaults, strict=True)
    ]
    variadic = zip((arguments.vararg, arguments.kwarg), _VARIADIC, strict=True)
    return parameters + [Parameter(each.arg, kind) for each, kind in variadic if each]


def breaks(old_text, new_text, passes_keywords_on=False):
    """What would break an old call. With `passes_keywords_on`, a new `**options` stands for any old keyword."""
    old = parse(old_text)
    new = parse(new_text)
    new_kinds = {each.kind for each in new}
    takes_any_keyword = passes_keywords_on and Parameter.VAR_KEYWORD in new_kinds
    problems = []
    matched = []
    for position, before in enumerate(old):
        if before.kind in _VARIADIC:
            if before.kind not in new_kinds:
                problems.append(f"{before} is gone")
            continue
        after = _counterpart(before, position, new)
        if after is None:
            if not (takes_any_keyword and before.kind == Parameter.KEYWORD_ONLY):
                problems.append(f"{before.name} is gone or has moved")
            continue
        matched.append(after)
        if before.default not in (Parameter.empty, after.default):
            problems.append(f"{before} is now {after}")

    had_star = any(each.kind == Parameter.VAR_POSITIONAL for each in old)
    for added in new:
        if added in matched or added.kind in _VARIADIC:
            continue
        if added.default is Parameter.empty:
            problems.append(f"{added.name} is new and required")
        elif had_star and added.kind in _POSITIONAL:
            problems.append(f"{added.name} takes the first of the * arguments")
    return problems


def _counterpart(before, position, new):
    if before.kind == Parameter.KEYWORD_ONLY:
        by_keyword = (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        return next((each for each in new if each.name == before.name and each.kind in by_keyword), None)
    if position >= len(new) or new[position].kind not in _POSITIONAL:
        return None
    after = new[position]
    same = (after.name, after.kind) == (before.name, before.kind)
    return after if same or before.kind == Parameter.POSITIONAL_ONLY else None
