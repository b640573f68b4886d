files:
  shop/cart.py: |
    class Cart:
        def add(self, item, count=1) -> None: ...
        def _total(self): ...
script: scripts/api.py
args: [shop]
check: |
  printf '%s\n' 'shop/cart.py: Cart() class' 'shop/cart.py: Cart.add(self, item, count=1) -> None' |
    diff - "$SKILL_STDOUT"
