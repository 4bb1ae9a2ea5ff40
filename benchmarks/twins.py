"""`compare` on every leak of the corpus that has a fixed twin."""

from tests.support.traces import twins
from tests.support.twins import wrong_outcomes


def main():
    count = len(twins())
    print("Target: all of the first two rows")
    for name, wrong in wrong_outcomes().items():
        print(f"{name:42}{count - len(wrong)} of {count} right  {', '.join(wrong)}".rstrip())


if __name__ == "__main__":
    main()
