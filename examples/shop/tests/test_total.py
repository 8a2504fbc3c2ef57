from shop import orders


def test_empty(db):
    assert orders.total(db) == 0


def test_quantity(db):
    orders.add(db, "tea", 3, quantity=2)
    assert orders.total(db) == 6
