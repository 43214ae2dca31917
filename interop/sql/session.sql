-- What a person might type into the mysql or mariadb program.
USE shop;
SHOW DATABASES LIKE 'shop';
SHOW TABLES;
DESCRIBE orders;
SHOW CREATE TABLE orders;
SELECT * FROM orders ORDER BY created_at, id LIMIT 1495, 20;
SELECT paid, count(*), sum(amount) FROM shop.orders WHERE note <> 'it''s né' GROUP BY paid ORDER BY paid;
SELECT SQL_CALC_FOUND_ROWS id FROM orders ORDER BY id LIMIT 5, 2;
SELECT FOUND_ROWS(), DATABASE();
SET time_zone = '+09:30';
SELECT max(seen_at) FROM orders;
