task: Rename the function calc to line_total in prices.py and in invoice.py.
files:
  prices.py: |
    def calc(price, quantity):
        return price * quantity
  invoice.py: |
    from prices import calc


    def invoice_total(lines):
        return sum(calc(price, quantity) for price, quantity in lines)
check: |
  import invoice
  import prices
  assert prices.line_total(2, 3) == 6
  assert not hasattr(prices, "calc")
  assert invoice.invoice_total([(2, 3), (1, 4)]) == 10
solution:
  prices.py: |
    def line_total(price, quantity):
        return price * quantity
  invoice.py: |
    from prices import line_total


    def invoice_total(lines):
        return sum(line_total(price, quantity) for price, quantity in lines)
