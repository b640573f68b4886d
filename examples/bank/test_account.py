import pytest
from account import Account


def test_deposits_and_withdrawals_change_the_balance():
    account = Account(10)
    account.deposit(5)
    account.withdraw(15)
    assert account.balance == 0


def test_an_account_cannot_be_overdrawn():
    account = Account(10)
    with pytest.raises(ValueError):
        account.withdraw(11)
    assert account.balance == 10
