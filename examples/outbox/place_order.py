"""Store an order and its event in one transaction: `python place_order.py shop.db teapot`."""

import sys

import outbox

if len(sys.argv) != 3:
    sys.exit("usage: python place_order.py DATABASE ITEM")
path, item = sys.argv[1:]
database = outbox.connect(path)
database.execute("create table if not exists orders (number integer primary key, item text not null)")

with database:
    number = database.execute("insert into orders (item) values (?)", (item,)).lastrowid
    outbox.add(database, "order.placed", {"number": number, "item": item}, key=f"order-{number}")
print(f"placed order {number}")
