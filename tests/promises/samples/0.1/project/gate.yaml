nodes:
  - {id: first, run: echo ran}
  - {id: agree, ask: Go on, needs: first}
  - {id: last, run: echo end, needs: agree}
