def add(db, item, price, quantity=1):
    db.execute("insert into orders values (%s, %s, %s)", (item, price, quantity))


def items(db):
    return [item for (item,) in db.execute("select item from orders order by item")]


def total(db):
    return db.execute("select coalesce(sum(price * quantity), 0) from orders").fetchone()[0]
