task: sum_to(4) in ranges.py returns 6, but it should return 10. Fix it.
files:
  ranges.py: |
    def sum_to(n):
        """The sum of the numbers from 1 to n, with n included."""
        total = 0
        for number in range(1, n):
            total += number
        return total
check: |
  from ranges import sum_to
  assert [sum_to(n) for n in (0, 1, 4, 10)] == [0, 1, 10, 55]
solution:
  ranges.py: |
    def sum_to(n):
        """The sum of the numbers from 1 to n, with n included."""
        total = 0
        for number in range(1, n + 1):
            total += number
        return total
