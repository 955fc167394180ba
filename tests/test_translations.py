"""Every line that a node can show has a Chinese pattern, and every pattern still has its line."""

import ast
import itertools
import json
import re

from tools.environment import ROOT
from vicoedit.vico_sampler.host.pipeline.report import concept_labels
from vicoedit.vico_sampler.method.phrases import parse_phrases

VALUE = "{}"
MODULES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for folder in ("nodes", "vico_sampler")
    for path in (ROOT / folder).rglob("*.py")
}
SYNTAX = [node for module in MODULES.values() for node in ast.walk(module)]
PARENTS = {child: node for node in SYNTAX for child in ast.iter_child_nodes(node)}


def calls_of(name):
    return [node for node in SYNTAX if isinstance(node, ast.Call) and getattr(node.func, "id", None) == name]


def assigned(name, statements):
    return [each.value for each in statements if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == name]


def meanings(name):
    """What a name stands for: a local, a parameter's arguments, or a module's constant."""
    scope = name
    while not isinstance(scope, ast.FunctionDef | ast.Module):
        scope = PARENTS[scope]
    if local := assigned(name.id, scope.body):
        return local
    parameters = [parameter.arg for parameter in scope.args.args] if isinstance(scope, ast.FunctionDef) else []
    if name.id in parameters:
        place = parameters.index(name.id)
        return [call.args[place] for call in calls_of(scope.name) if place < len(call.args)]
    return assigned(name.id, (statement for module in MODULES.values() for statement in module.body))


def wordings(node):
    """The texts that an expression can give, as far as the source spells them out."""
    match node:
        case ast.Constant(value=str(text)):
            return {text}
        case ast.JoinedStr(values=parts):
            return {"".join(part.value if isinstance(part, ast.Constant) else VALUE for part in parts)}
        case ast.Name():
            return {text for meaning in meanings(node) for text in wordings(meaning)}
    return set()


def errors():
    messages = [call.args[0] for call in calls_of("ValueError")]
    assert [ast.unparse(message) for message in messages if not wordings(message)] == []
    return {text for message in messages for text in wordings(message)}


def fragments():
    """Prose that is put into an error, such as a remedy, has a pattern of its own."""
    parts = (node for call in calls_of("ValueError") for node in ast.walk(call))
    values = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
    values += [call.args[1] for call in calls_of("Architecture")]  # its text_encoder
    return {text for value in values for text in wordings(value) if " " in text}


def report_lines():
    texts = {
        text
        for node in ast.walk(MODULES["vico_sampler/host/pipeline/report.py"])
        if isinstance(node, ast.Constant | ast.JoinedStr) and not isinstance(PARENTS[node], ast.JoinedStr | ast.Expr)
        for text in wordings(node)
    }
    labels = {re.sub(r"\d+|\w+$", VALUE, label) for label in concept_labels(parse_phrases("table", "mug"))}
    return {text for text in texts if text.endswith((".", ":"))} | labels


def interface_texts():
    scripts = (path.read_text(encoding="utf-8") for path in (ROOT / "web").glob("*.js"))
    return {text for script in scripts for text in re.findall(r'translate\("(.+?)"', script)}


def shape(text):
    """A suffix belongs to its value: {name}_mask is the id of one input."""
    return re.sub(r"\{\w*\}(_\w+)?", VALUE, text)


def shown():
    return {shape(text) for text in errors() | fragments() | report_lines() | interface_texts()}


def patterns():
    return json.loads((ROOT / "locales" / "zh" / "main.json").read_text(encoding="utf-8"))["vicoedit"]


def ready_to_paste(text):
    numbers = itertools.count(1)
    pattern = re.sub(re.escape(VALUE), lambda _: f"{{value{next(numbers)}}}", text)
    return f'    {json.dumps(pattern, ensure_ascii=False)}: "",'


def test_every_line_has_a_pattern():
    missing = "\n".join(map(ready_to_paste, sorted(shown() - set(map(shape, patterns())))))
    assert not missing, f"Add to locales/zh/main.json, with {{input}} or {{input2}} for an input's id:\n{missing}"


def test_no_pattern_is_stale():
    lines = shown()
    assert [pattern for pattern in patterns() if shape(pattern) not in lines] == []


def test_every_pattern_is_translated():
    assert [pattern for pattern, chinese in patterns().items() if not re.search("[\u4e00-\u9fff]", chinese)] == []
