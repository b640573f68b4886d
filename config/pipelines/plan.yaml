description: Write a design, have it reviewed, and turn it into an implementation plan, under plan/.
nodes:
  - id: design
    role: designer
    creates: plan/system_design.md

  - id: review
    role: design-reviewer
    review: true
    needs: design
    retry: design
    maxRounds: 3

  - id: implementation-plan
    role: planner
    needs: review
    reads: plan/system_design.md
    creates: plan/implementation_plan.md
