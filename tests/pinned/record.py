"""Record the answers of the named cases again: `python -m tests.pinned.record NAME...`.

A name may be a pattern, such as "forecast/*". A line whose numbers still agree is left as it is.
A pinned number changes only with a line in the changelog.
"""

import sys
from fnmatch import fnmatchcase

from tests.pinned import answers
from tests.pinned.cases import CASES


def record(patterns):
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in CASES):
            sys.exit(f"No case in tests/pinned/cases.py is called {pattern}.")
    names = [name for name in CASES if any(fnmatchcase(name, pattern) for pattern in patterns)]
    found = {name: answers.answer(CASES[name]) for name in names}

    lines = {name: line for name, line in answers.read().items() if name in CASES}
    for name, answer in found.items():
        pinned = lines[name]["answer"] if name in lines else {}
        changed = answers.differences(answer, pinned, CASES[name].tolerance)
        if changed:
            print(f"{name}: {', '.join(changed)}")
            lines[name] = {"case": name, "answer": answer}
            if CASES[name].grows_trees:
                lines[name]["scikit-learn"] = answers.SCIKIT_LEARN
    answers.write(lines)


if __name__ == "__main__":
    record(sys.argv[1:] or sys.exit(__doc__))
