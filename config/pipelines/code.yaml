description: Write the code, run the tests and review the diff, for up to three rounds.
nodes:
  - id: coder
    role: coder
    reads: plan/implementation_plan.md

  - id: tests
    verify: true
    needs: coder
    retry: coder
    maxRounds: 3

  - id: review
    role: reviewer
    review: true
    needs: [coder, tests]
    reads: plan/implementation_plan.md
    retry: coder
    maxRounds: 3
