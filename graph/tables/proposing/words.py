"""What the names of tables and columns say, in snake case or camel case, singular or plural."""

import re

from sagehop.graph.tables import names

Words = tuple[str, ...]

ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "key", "pk", "fk", "sk"})
NUMBER_WORDS = frozenset({"no", "nr", "num", "number", "code", "ref", "idx"})  # an id's only beside a table's name
SOURCE_WORDS = frozenset({"src", "source", "from", "start", "orig", "origin", "sender", "citing", "follower"})
TARGET_WORDS = frozenset(
    {"dst", "dest", "destination", "target", "to", "end", "receiver", "recipient", "cited", "followee", "followed"}
    | {"friend", "neighbor", "neighbour"}
)
PAIR_WORDS = frozenset({"1", "2", "a", "b"})
SAME_TABLE_WORDS = frozenset({"parent", "manager", "supervisor", "boss", "reports", "referrer", "referred", "reply"})
TABLE_FILLERS = frozenset({"dim", "fact", "fct", "tbl", "table", "raw", "stg", "data", "dataset", "export"})

LABEL_WORDS = frozenset({"label", "target", "y", "class", "outcome", "truth"})
WEIGHT_WORDS = frozenset({"weight", "strength"})

BIRTH_WORDS = frozenset({"dob", "birth", "born", "birthday", "birthdate", "dateofbirth", "founded"})
START_WORDS = frozenset(
    {"created", "creation", "signup", "signed", "registered", "registration", "joined", "join", "opened", "open"}
    | {"published", "publication", "added", "since"}
)
LATER_WORDS = frozenset(
    {"updated", "update", "modified", "changed", "last", "latest", "closed", "close", "end", "ended", "until", "due"}
    | {"expiry", "expires", "expiration", "deleted", "cancelled", "canceled", "resolved", "loaded", "exported"}
)
DATE_WORDS = frozenset({"date", "datetime", "timestamp", "ts", "unixtime"})
TIME_WORDS = DATE_WORDS | {"time", "at"}  # these two are also in such names as lap_time and at_home
PERIOD_WORDS = frozenset({"t", "step", "timestep", "day", "week", "month", "year", "period"})

IRREGULAR_PLURALS = {"people": "person", "children": "child", "men": "man", "women": "woman", "indices": "index"}
PLAINLY = 3  # the greatest `affinity`
SHORTEST_ABBREVIATION = 4  # letters, as in cust_id


def words_of(name: str) -> Words:
    """`billingCustomerID2` gives billing, customer, id and 2."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"\d+|[^\W\d_]+", names.folded_name(parted)))


def has_any(name: str, wanted: frozenset[str]) -> bool:
    return not wanted.isdisjoint(words_of(name))


def has_only(name: str, wanted: frozenset[str]) -> bool:
    named = set(words_of(name))
    return bool(named) and named <= wanted


def singulars(word: str) -> set[str]:
    """All that it may be the plural of, and itself. A wrong one, such as `movy`, matches nothing."""
    endings = {"s": "", "es": "", "ies": "y"}
    stems = {word.removesuffix(ending) + instead for ending, instead in endings.items() if word.endswith(ending)}
    return {word, IRREGULAR_PLURALS.get(word, word), *stems} - {""}


def is_bare_id(name: str) -> bool:
    """Such as `id`, which says nothing of whose it is."""
    return bool(names.ID.fullmatch(names.plain_name(name))) or "".join(words_of(name)) in ID_WORDS


def is_named_as_id(name: str) -> bool:
    return is_bare_id(name) or not ID_WORDS.isdisjoint(_without_ends(words_of(name))[-1:] + words_of(name)[:1])


def is_named_as_end(name: str) -> bool:
    """Such as `src`, `to_account` or `nameOrig`."""
    return has_any(name, SOURCE_WORDS | TARGET_WORDS) and not has_any(name, TIME_WORDS | PERIOD_WORDS)


def subject(column: str) -> Words:
    """What a column's name is about: `from_account_id` and `account2` give account."""
    words = _without_ends(words_of(column))
    if words and words[-1] in NUMBER_WORDS:
        words = words[:-1]
    return tuple(word for word in words if word not in ID_WORDS)


def affinity(column: str, table: str) -> int:
    """How plainly a column's name says that it holds the ids of `table`: 3 as in `customer_id` or `customer`,
    2 as in `billing_customer_id`, 1 as in `cust_id` or as `customer_id` does of `shop_customers`, and else 0.
    """
    # The name of a table such as `recipients` is one of the words that `subject` drops.
    about = subject(column) or tuple(word for word in words_of(column) if word not in ID_WORDS)
    of_table = tuple(word for word in words_of(table) if word not in TABLE_FILLERS) or words_of(table)
    if not about or not of_table:
        return 0
    forms = singulars("".join(of_table))
    is_marked = is_named_as_id(column) or has_any(column, NUMBER_WORDS - {"num", "number"})
    tails = ["".join(about[start:]) for start in range(len(about))]
    if not is_marked:
        # `customerid` has its mark within one word. A plural with none, as `orders` is, is likelier a count.
        unmarked = [tail.removesuffix(mark) for tail in tails for mark in ("id", "key") if tail.endswith(mark)]
        if not unmarked or tails[0] in forms:
            is_plural = tails[0] == "".join(of_table) and len(forms) > 1 and not tails[0].endswith(("ss", "us"))
            return 3 if tails[0] in forms and not is_plural else 0
        tails = unmarked
    if singulars(tails[0]) & forms:
        return 3
    if any(singulars(tail) & forms for tail in tails):
        return 2
    is_abbreviated = any(len(tail) >= SHORTEST_ABBREVIATION and "".join(of_table).startswith(tail) for tail in tails)
    return int(is_abbreviated or any(tails[0] in singulars(word) for word in of_table))


def are_about_one_thing(name: str, other: str) -> bool:
    """As `user`, `userId` and `users` are."""
    return names.plain_name(name) == names.plain_name(other) or affinity(name, "_".join(subject(other))) == PLAINLY


def is_label_name(name: str) -> bool:
    """Of a column or a table, such as `y` or `churn_labels`, but not `cabin_class` or `target_id`."""
    words = words_of(name)
    last = singulars(words[-1]) if words else set()
    return bool(last & LABEL_WORDS if len(words) == 1 else last & {"label", "truth"})


def _without_ends(words: Words) -> Words:
    return tuple(word for word in words if word not in SOURCE_WORDS | TARGET_WORDS | PAIR_WORDS)
