"""Random chat templates and messages, aimed at where Jinja2 and Python have rules of their own."""

import random

NAMES = ["a", "b", "c", "m"]
TEXTS = [
    "",
    " ",
    "a",
    "Ab c",
    " x\n",
    "<b>&'\"",
    "é日本😀",
    "a,b,,c",
    "\x00\x1f\x7f\x85\u2028",
    "ǆß İ",
    "12",
    "l1\nl2\n",
]
NUMBERS = [0, 1, -1, 2, 3, 10, 2**31, 2**63 - 1, -(2**63), 10**30, 0.0, -0.0, 1.5, 0.1, 1e16, 1e-5, 1e22, 123456.789]
FILTERS = """
    trim upper lower capitalize title length count first last list string safe e int float tojson reverse|list sort
    unique|list items|list dictsort join join(X) default(X) default(X,true) d replace(X,X) indent indent(2,true) trim(X)
    tojson(indent=2) tojson(sort_keys=true) tojson(ensure_ascii=true) tojson(separators=(',',':')) select|list
    reject('none')|list select('string')|first selectattr('role','eq','user')|list map('string')|join(',')
    map(attribute='role')|list map(attribute='x',default=X)|list rejectattr('content')|list map('trim') select
    join(',',attribute='role') sort(attribute='role') selectattr('role','in',X)|list|length
""".split()  # noqa: SIM905
TESTS = """
    defined undefined none string mapping iterable sequence number integer float boolean true false odd even
    eq(X) ne(X) in(X) sameas(none) sameas(true) divisibleby(2) lt(X) ge(X)
""".split()  # noqa: SIM905
METHODS = """
    strip() lstrip() rstrip(X) strip(X) split() split(X) split(X,1) rsplit(X,1) startswith(X) endswith(X) upper()
    lower() title() replace(X,X) find(X) get(X) get(X,X) items() keys()|list values()|list join(X) format(X) role
    content x items pop __class__
""".split()  # noqa: SIM905
LOOP = ["index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem"]
OPERATORS = ["+", "+", "~", "~", "-", "//", "%", "/", "==", "!=", "<", ">=", "in", "not in", "and", "or"]


class Maker(random.Random):
    def value(self, depth=0):
        kind = self.randrange(7 if depth < 2 else 4)
        if kind < 4:
            return self.choice([TEXTS, TEXTS, NUMBERS, [None, True, False]][kind])
        values = [self.value(depth + 1) for _ in range(self.randrange(4))]
        if kind == 4:
            return values if self.random() < 0.8 else tuple(values)
        return {self.choice(["role", "content", "x", "items", "é", 1]): value for value in values}

    def messages(self):
        roles = self.choices(["system", "user", "assistant", "tool"], k=self.randint(1, 4))
        return [{"role": role, "content": self.choice(TEXTS), "x": self.value()} for role in roles]

    def variables(self):
        return {name: self.value() for name in NAMES if self.random() < 0.7}

    def expression(self, depth=0):
        if depth > 2 or self.random() < 0.3:
            if self.random() < 0.3:
                return f"({self.value(1)!r})"
            return self.choice([*NAMES, *NAMES, "messages", "messages[0]", "messages[-1].x", "ns.v", "eos_token", "no"])
        bounds = ["", "", "0", "1", "-1", "2", "-9", "none"]
        form = self.choice(
            [
                *(f"X|{name}" for name in self.choices(FILTERS, k=5)),
                *(f"X {operator} X" for operator in self.choices(OPERATORS, k=3)),
                f"X is {self.choice(['', 'not '])}{self.choice(TESTS)}",
                f"X.{self.choice(METHODS)}",
                f"X[{self.choice(bounds)}:{self.choice(bounds)}:{self.choice(bounds)}]",
                self.choice(["X[X]", "X[0]", "X['role']", "X * 2", "-X", "not X", "X < X <= X"]),
                self.choice(
                    [f"range({self.numbers()})", f"range({self.numbers()})[X]", f"range({self.numbers()})|list"]
                ),
                self.choice(["X if X else X", "X if X", "[X, X]", "(X, X)", "{'k': X}", "f(X)", "f(X, b=X)", "f()"]),
                f"loop.{self.choice(LOOP)} if loop is defined else X",
            ]
        )
        first, *rest = form.split("X")
        return f"({first}{''.join(self.expression(depth + 1) + part for part in rest)})"

    def numbers(self):
        return ", ".join(str(self.randint(-4, 6)) for _ in range(self.randint(1, 3)))

    def tag(self, text):
        return f"{{%{self.choice(['', '', '-', '+'])} {text} {self.choice(['', '', '-'])}%}}"

    def statement(self, depth, in_loop):
        name, tag, expression = self.choice(NAMES), self.tag, self.expression

        def body(in_loop=in_loop):
            return self.block(depth + 1, in_loop)

        kind = self.randrange(14 if depth < 3 else 7)
        if kind < 3:
            return f"{{{{{self.choice(['', '-'])} {expression()} }}}}"
        if kind == 3:
            return self.choice(["t", " ", "\n", "\n  ", "{# c #}\n", f"[{{{{ {name} }}}}]"])
        if kind < 6:
            return tag(f"set {self.choice([name, name, 'ns.v'])} = {expression()}")
        if kind == 6:
            return tag(f"if {expression()}") + tag(self.choice(["break", "continue"])) + tag("endif") if in_loop else ""
        if kind < 9:
            rest = self.choice(["", tag("else") + body(), tag(f"elif {expression()}") + body()])
            return tag(f"if {expression()}") + body() + rest + tag("endif")
        if kind < 12:
            over = self.choice([f"{name} in messages", f"{name} in {expression()}", "a, b in messages[0].items()"])
            over = self.choice([over, over, over, f"{name} in range({self.numbers()})", f"{name} in 'aé日'"])
            test = self.choice(["", "", f" if {expression()}"])
            return tag(f"for {over}{test}") + body(True) + self.choice(["", tag("else") + body()]) + tag("endfor")
        if kind == 12:
            opening = self.choice([f"set {name}", f"set {name} | trim", "filter upper", f"with {name} = b"])
            return tag(opening) + body(False) + tag("end" + opening.split()[0])
        return tag(f"macro f(a, b={expression(2)})") + body(False) + tag("endmacro")

    def block(self, depth, in_loop):
        return "".join(self.statement(depth, in_loop) for _ in range(self.randint(1, 2)))

    def template(self):
        start = "{% set ns = namespace(v=0) %}{% macro f(a, b=1) %}{{ a }}{{ b }}{{ c }}{% endmacro %}"
        return start + self.block(0, False) + self.choice(["", "{{ a }}{{ ns.v }}"])
