task: Calling area in circle.py raises a NameError. Fix it.
files:
  circle.py: |
    def area(radius):
        return math.pi * radius**2


    def circumference(radius):
        return 2 * math.pi * radius
check: |
  from circle import area, circumference
  assert round(area(2), 4) == 12.5664
  assert round(circumference(1), 4) == 6.2832
solution:
  circle.py: |
    import math


    def area(radius):
        return math.pi * radius**2


    def circumference(radius):
        return 2 * math.pi * radius
