-- The sample database. The shop and its customers are invented.
-- After a change: rm examples/shop.db && sqlite3 examples/shop.db < examples/shop.sql
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, price_cents INTEGER NOT NULL);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers (id),
  product_id INTEGER NOT NULL REFERENCES products (id),
  quantity INTEGER NOT NULL DEFAULT 1,
  placed_on DATE NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer_id);

INSERT INTO customers VALUES (1, 'Harbour Café', 'IE'), (2, '竹林茶馆', 'CN'), (3, 'Kettle, Cup & Co', 'US'), (4, 'Walk-in', NULL);
INSERT INTO products VALUES (1, 'Sencha', 1250), (2, 'Assam', 890), (3, 'Pu-erh', 3400), (4, 'Teapot', 4500);
INSERT INTO orders VALUES
  (1, 1, 2, 10, '2026-10-05'), (2, 2, 3, 6, '2026-10-12'), (3, 3, 1, 4, '2026-10-20'), (4, 1, 4, 2, '2026-11-02'),
  (5, 4, 1, 1, '2026-11-14'), (6, 2, 1, 8, '2026-11-23'), (7, 3, 2, 12, '2026-12-01'), (8, 2, 4, 1, '2026-12-18');
