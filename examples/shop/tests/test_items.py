import psycopg
import pytest
from shop import orders


def test_items_are_sorted(db):
    orders.add(db, "tea", 3)
    orders.add(db, "milk", 2)
    assert orders.items(db) == ["milk", "tea"]


def test_a_quantity_of_zero_is_refused(db):
    with pytest.raises(psycopg.errors.CheckViolation):
        orders.add(db, "tea", 3, quantity=0)
