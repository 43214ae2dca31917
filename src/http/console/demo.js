// Queries for the shop that `riffle demo` makes.

import * as api from "./api.js";

const TABLES = "customers,orders,products";
const ORDER_COLUMNS = "id,created_at,customer_id,product_id,status,total";

export const EXAMPLES = [
  { label: "A deep page", offset: 750_000, sql: "SELECT * FROM orders\nORDER BY created_at" },
  {
    label: "A join",
    offset: 0,
    sql: `SELECT o.id, o.created_at, c.name AS customer, c.country, o.total
FROM orders o JOIN customers c ON c.id = o.customer_id
ORDER BY o.created_at DESC`,
  },
  {
    label: "Groups",
    offset: 0,
    sql: `SELECT status, count(*) AS orders, round(avg(total), 2) AS average
FROM orders
GROUP BY status ORDER BY orders DESC`,
  },
  { label: "A missing index", offset: 0, sql: "SELECT * FROM orders\nORDER BY total DESC" },
];

/**
 * The console runs a query unasked only on the demo, so the columns have to match as well as the tables.
 * @param {string[]} tables
 */
export async function isDemo(tables) {
  if (tables.join() !== TABLES) return false;
  const fields = await api.fields("orders").catch(() => []);
  return fields.map((field) => field.name).join() === ORDER_COLUMNS;
}
