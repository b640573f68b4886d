task: Give the Stack class a peek method that returns the top item without removing it.
files:
  stack.py: |
    class Stack:
        def __init__(self):
            self.items = []

        def push(self, item):
            self.items.append(item)

        def pop(self):
            return self.items.pop()
check: |
  from stack import Stack
  stack = Stack()
  stack.push(1)
  stack.push(2)
  assert [stack.peek(), stack.peek(), stack.pop(), stack.peek()] == [2, 2, 2, 1]
solution:
  stack.py: |
    class Stack:
        def __init__(self):
            self.items = []

        def push(self, item):
            self.items.append(item)

        def pop(self):
            return self.items.pop()

        def peek(self):
            return self.items[-1]
