"""Walks a script's syntax tree and lists the commands that it may run."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tree_sitter import Node

from dgd_admission.engines.values import ELIDED, UNKNOWN
from dgd_admission.graph.budget import MAX_SCRIPT, Budget
from dgd_admission.graph.shell.builtins import read_fields, read_lines, run_builtin, write_files
from dgd_admission.graph.shell.scope import Scope, Word
from dgd_admission.graph.shell.syntax import depth_of, flatten_list, parse
from dgd_admission.graph.shell.words import Expander, ReadFile

_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_ASSIGNMENTS = ("variable_assignment", "variable_assignments", "declaration_command")
_SEQUENCES = (
    "program",
    "compound_statement",
    "do_group",
    "negated_command",
    "variable_assignments",
    "ERROR",
)
_LOOPS = ("while_statement", "for_statement", "c_style_for_statement")
_ARITHMETIC_TARGET = re.compile(r"\b([A-Za-z_]\w*) *(?:[-+*/%]?=(?!=)|\+\+|--)")
_LEAVES_LOOP = re.compile(r"\b(break|continue|exit|return|read)\b")
_SOURCE_DEPTH = 16
"""How many levels of the nesting limit one `source` uses."""
_LEADING_TABS = re.compile(r"^\t+", re.MULTILINE)


class Command(NamedTuple):
    words: list[Word]
    scope: Scope
    end: int | None
    """The offset after its last word, if more words can safely go there."""


class Script:
    """One script. Conditions are not evaluated: every branch may run."""

    def __init__(self, text: str, budget: Budget, read_file: ReadFile) -> None:
        self._written = text.encode(errors="replace")
        self._root, self._source = parse(self._written, budget)
        self._expand = Expander(self._source, budget, read_file)
        self._read_file = read_file
        self._sourced = False
        self._budget = budget
        self._functions: dict[str, tuple[Script, Node]] = {}
        self._commands: list[Command] = []
        self._depth = 0
        self.well_formed = not self._root.has_error

    def commands(self, scope: Scope) -> list[Command]:
        self._run(self._root, scope)
        return self._commands

    def _run(self, node: Node, scope: Scope, redirects: Sequence[Node] = ()) -> None:
        self._budget.spend(1 + (len(scope.variables) + len(scope.files)) // 32)
        kind = node.type
        if kind == "command":
            self._command(node, scope, redirects)
        elif kind == "redirected_statement":
            self._redirected(node, scope, redirects)
        elif kind == "list":
            self._list(node, scope, redirects)
        elif kind == "pipeline":
            for stage in node.named_children:
                inner = scope.copy()
                self._run(stage, inner, redirects if stage == node.children[-1] else ())
                scope.files = inner.files
        elif kind in ("variable_assignment", "declaration_command", "unset_command"):
            self._declare(node, scope)
        elif kind == "function_definition":
            self._functions[self._expand.source(node.named_children[0])] = self, node
        else:
            if kind != "while_statement" or not self._read_loop(node, scope, redirects):
                self._compound(node, scope)
            self._forget_files(scope, redirects)

    def _compound(self, node: Node, scope: Scope) -> None:
        if self._source.startswith((b"((", b"for (("), node.start_byte) and node.type != "program":
            for name in _ARITHMETIC_TARGET.findall(self._expand.source(node).partition("))")[0]):
                scope.assign(name, (UNKNOWN,))
        if node.type in _SEQUENCES:
            self._sequence(node.children, scope)
        elif node.type == "subshell":
            inner = scope.copy()
            self._sequence(node.children, inner)
            scope.files = inner.files
        elif node.type in ("if_statement", "case_statement"):
            self._branches(node, scope)
        elif node.type in _LOOPS:
            self._loop(node, scope)

    def _sequence(self, nodes: Sequence[Node], scope: Scope) -> None:
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if node.is_named:
                in_background = following is not None and following.type == "&"
                self._run(node, scope.copy() if in_background else scope)

    def _list(self, node: Node, scope: Scope, redirects: Sequence[Node]) -> None:
        steps = flatten_list(node)
        skipped = None  # The scope if the rest of the list does not run.
        may_fail = False
        for sign, step in steps:
            if sign == "||" and skipped:
                scope.merge(skipped)
            if may_fail or sign == "||":
                skipped = skipped or scope.copy()
            before = scope.copy() if sign == "||" else None
            self._run(step, scope, redirects if step is steps[-1][1] else ())
            if before:
                scope.merge(before)
            may_fail = self._may_fail(step)
        if skipped:
            scope.merge(skipped)

    def _may_fail(self, node: Node) -> bool:
        """Whether a step may fail. Assignments, `cd` and `mkdir` are assumed to succeed."""
        return node.type not in _ASSIGNMENTS and not self._expand.source(node).startswith(
            ("cd ", "mkdir ")
        )

    def _branches(self, node: Node, scope: Scope) -> None:
        clauses = [
            c for c in node.children if c.type in ("elif_clause", "else_clause", "case_item")
        ]
        bodies = [clause.children for clause in clauses]
        if node.type == "if_statement":
            bodies.append([child for child in node.children if child not in clauses])
        outcomes = [] if any(c.type == "else_clause" for c in clauses) else [scope.copy()]
        for body in bodies:
            self._budget.spend(1 + len(scope.variables) // 8)
            outcomes.append(scope.copy())
            self._sequence(body, outcomes[-1])
        for outcome in outcomes[1:]:
            outcomes[0].merge(outcome)
        scope.become(outcomes[0])

    def _loop(self, node: Node, scope: Scope) -> None:
        if variable := node.child_by_field_name("variable"):
            scope.assign(self._expand.source(variable), (UNKNOWN,))
        # The first pass only finds out which variables an iteration changes.
        count = len(self._commands)
        for _ in range(2):
            del self._commands[count:]
            inner = scope.copy()
            self._sequence(node.children, inner)
            scope.merge(inner)

    def _read_loop(self, node: Node, scope: Scope, redirects: Sequence[Node]) -> bool:
        """Runs `while read A B; do ...; done < FILE` line by line, if no iteration is cut short."""
        text, body = self._input(redirects, scope), node.child_by_field_name("body")
        if text is None or body is None or node.children[0].type != "while":
            return False
        condition = self._expand.between(node.children[0].end_byte, body.start_byte)
        iterations = read_fields(condition, text) if "IFS" not in scope.variables else None
        if iterations is None or _LEAVES_LOOP.search(self._expand.source(body)):
            return False
        for fields in iterations:
            for name, value in fields.items():
                scope.assign(name, (value,))
            self._run(body, scope)
        return True

    def _redirected(self, node: Node, scope: Scope, outer: Sequence[Node]) -> None:
        own = [child for child in node.children if child.type in _REDIRECTS]
        # The grammar nests the rest of the line under a here-document.
        nested = [c for r in own if r.type == "heredoc_redirect" for c in r.named_children]
        redirects = [*own, *(child for child in nested if child.type in _REDIRECTS), *outer]
        if body := node.child_by_field_name("body"):
            self._run(body, scope, redirects)
        else:
            self._forget_files(scope, redirects)
        for child in nested:
            if child.type in ("pipeline", "list", "command", "redirected_statement"):
                self._run(child, scope)

    def _declare(self, node: Node, scope: Scope) -> None:
        if node.type == "variable_assignment":
            self._assign(node, scope, scope)
            return
        keyword = node.children[0].type
        options = "".join(t for c in node.children if (t := self._expand.source(c))[:1] == "-")
        export = (keyword == "export" and "n" not in options) or "x" in options
        before = scope.copy()  # Every value is expanded before any is assigned.
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assign(child, before, scope, export)
                name = self._expand.source(child.children[0])
                if "i" in options and not "".join(scope.variables.get(name, ())).isdigit():
                    scope.assign(name.partition("[")[0], (UNKNOWN,))  # It is arithmetic.
                continue
            for word in self._expand.words([child], before):
                name, equals, value = word.text.partition("=")
                if UNKNOWN in name:
                    scope.incomplete = True
                elif keyword == "unset":
                    scope.unset(name)
                elif equals:
                    scope.assign(name, (value,), export)
                elif export:
                    scope.exported.add(name)

    def _assign(self, node: Node, source: Scope, target: Scope, export: bool = False) -> None:
        name, sign = self._expand.source(node.children[0]), node.children[1].type
        value = node.child_by_field_name("value")
        old = source.variables.get(name, ()) if sign == "+=" else ()
        items: tuple[str, ...]
        if "[" in name:
            name, items = name.partition("[")[0], (UNKNOWN,)
        elif value and value.type == "array":
            parts = [part for part in value.named_children if part.type != "comment"]
            items = (*old, *(word.text for word in self._expand.words(parts, source)))
        else:
            items = ("".join(old[:1]) + (self._expand.string(value, source) if value else ""),)
        self._budget.spend(len(items) // 32)
        target.assign(name, items, export)

    def _command(self, node: Node, scope: Scope, outer: Sequence[Node]) -> None:
        children = node.children
        redirects = [*(child for child in children if child.type in _REDIRECTS), *outer]
        skipped = (*_REDIRECTS, "variable_assignment", "comment")
        nodes = [child for child in children if child.type not in skipped]
        for redirect in redirects:
            # The grammar takes the words after a redirection for more of its destinations.
            nodes += redirect.children_by_field_name("destination")[1:]
            nodes += redirect.children_by_field_name("argument")
        nodes.sort(key=lambda child: child.start_byte)
        words = self._expand.words(nodes, scope)
        if not words:
            return
        own = scope.copy()
        for child in children:
            if child.type == "variable_assignment":
                self._assign(child, own, own, export=True)
        if function := self._functions.get(words[0].text):
            function[0]._call(function[1], words, scope, own)
            return
        texts = [word.text for word in words]
        if texts[0] in ("source", ".") and self._source_file(texts[1:], scope):
            return
        if self._sourced:  # Its text is not the manifest's, so no message may show it.
            words = [Word(text, ELIDED) for text in texts]
        self._commands.append(Command(words, own, self._end(nodes[-1])))
        stdin = self._input(redirects, scope)
        run_builtin(texts, scope)
        read_lines(texts, stdin, scope)
        write_files(texts, stdin, self._outputs(redirects, scope), scope)

    def _source_file(self, args: Sequence[str], scope: Scope) -> bool:
        """Runs a file in this shell, if its text is known."""
        text = self._read_file(scope, args[0]) if args else None
        if text is None or len(text) > MAX_SCRIPT:
            return False
        self._budget.check_depth(self._depth + _SOURCE_DEPTH)
        file = Script(text, self._budget, self._read_file)
        if not file.well_formed:
            return False
        file._functions, file._commands = self._functions, self._commands
        file._sourced, file._depth = True, self._depth + _SOURCE_DEPTH
        arguments = scope.variables["@"]
        if args[1:]:
            scope.variables["@"] = (*arguments[:1], *args[1:])
        file._run(file._root, scope)
        if args[1:]:
            scope.variables["@"] = arguments
        return True

    def _call(self, function: Node, words: list[Word], scope: Scope, own: Scope) -> None:
        arguments = scope.variables["@"]
        own.variables["@"] = (*arguments[:1], *(word.text for word in words[1:]))
        self._budget.spend(function.descendant_count // 4)
        depth = depth_of(function)
        self._depth += depth
        self._budget.check_depth(self._depth)
        self._sequence(function.children_by_field_name("body"), own)
        self._depth -= depth
        own.variables["@"] = arguments
        if b"local " in self._source[function.start_byte : function.end_byte]:
            scope.merge(own)
        else:
            scope.become(own)

    def _end(self, last: Node) -> int | None:
        if self._sourced:
            return None
        # A number that touches `<` or `>` would turn into a file descriptor.
        if self._source[last.end_byte : last.end_byte + 1] in (b"<", b">") or not self.well_formed:
            return None
        return len(self._written[: last.end_byte].decode(errors="replace"))

    def _input(self, redirects: Sequence[Node], scope: Scope) -> str | None:
        """The text of a here-document, a here-string or a file that is known."""
        for redirect in redirects:
            parts = {child.type: child for child in redirect.children}
            if redirect.type == "herestring_redirect":
                return self._expand.string(redirect.children[-1], scope) + "\n"
            if "<" in parts and (file := redirect.child_by_field_name("destination")):
                return self._read_file(scope, self._expand.string(file, scope))
            if "heredoc_body" in parts and "heredoc_start" in parts:
                body = parts["heredoc_body"]
                literal = self._expand.source(parts["heredoc_start"]).startswith(("'", '"', "\\"))
                text = self._expand.here_document(body, None if literal else scope)
                return _LEADING_TABS.sub("", text) if "<<-" in parts else text
        return None

    def _outputs(self, redirects: Sequence[Node], scope: Scope) -> list[tuple[str, bool]]:
        """Each file that standard output goes to, and whether it is appended to."""
        outputs = []
        for redirect in redirects:
            signs = {child.type for child in redirect.children} & {">", ">>", "&>", "&>>", ">|"}
            destination = redirect.child_by_field_name("destination")
            if signs and destination and not redirect.child_by_field_name("descriptor"):
                outputs.append((self._expand.string(destination, scope), ">>" in signs.pop()))
        return outputs

    def _forget_files(self, scope: Scope, redirects: Sequence[Node]) -> None:
        for path, _ in self._outputs(redirects, scope):
            scope.files[scope.absolute(path)] = None
