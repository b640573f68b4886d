task: Create primes.py with a function is_prime(n) that returns True if n is a prime number and False otherwise.
files:
  README.md: |
    # Number helpers
check: |
  from primes import is_prime
  assert [n for n in range(-2, 26) if is_prime(n)] == [2, 3, 5, 7, 11, 13, 17, 19, 23]
solution:
  primes.py: |
    def is_prime(n):
        return n > 1 and all(n % d for d in range(2, n))
