task: Make mean in stats.py return 0.0 for an empty list.
files:
  stats.py: |
    def mean(values):
        return sum(values) / len(values)


    def spread(values):
        return max(values) - min(values)
check: |
  from stats import mean, spread
  assert mean([]) == 0.0
  assert mean([1, 2, 6]) == 3
  assert spread([1, 5]) == 4
solution:
  stats.py: |
    def mean(values):
        return sum(values) / len(values) if values else 0.0


    def spread(values):
        return max(values) - min(values)
