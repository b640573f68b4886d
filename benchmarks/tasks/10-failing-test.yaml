task: The tests fail. Fix the code, not the tests.
files:
  leap.py: |
    def is_leap(year):
        return year % 4 == 0
  test_leap.py: |
    from leap import is_leap


    def test_centuries():
        assert is_leap(2000)
        assert not is_leap(1900)
check: |
  from leap import is_leap
  assert [y for y in (1900, 2000, 2023, 2024, 2100, 2400) if is_leap(y)] == [2000, 2024, 2400]
solution:
  leap.py: |
    def is_leap(year):
        return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
