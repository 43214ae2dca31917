// Prints what mysql2 sees. The argument is a URL.
import mysql from "mysql2/promise";

const PAGE = "SELECT * FROM orders ORDER BY created_at, id LIMIT ? OFFSET ?";
const options = { multipleStatements: true, allowPublicKeyRetrieval: true };
const connection = await mysql.createConnection({ uri: process.argv[2], ...options });

async function show(method, sql, values) {
  try {
    const [rows] = await connection[method](sql, values);
    rows.forEach((row) => console.log(JSON.stringify(row)));
  } catch (error) {
    console.log(`error\t${error.errno ?? error}`);
  }
}

for (const offset of [0, 1495, 2990]) {
  await show("query", PAGE, [20, offset]);
  await show("execute", PAGE, [20, offset]);
  await show("execute", PAGE, ["20", String(offset)]);
}
for (const method of ["query", "execute"]) {
  await show(
    method,
    `SELECT paid, count(*), sum(amount), max(created_at) FROM orders
     WHERE created_at >= ? AND weight < ? AND note <> ? AND receipt <> ? GROUP BY paid ORDER BY paid`,
    [new Date(2024, 0, 1, 5, 30, 0, 500), 300.5, "it's né", Buffer.from([0, 255])],
  );
}
// The driver's collation is not the server's, and the parameter must have it too.
await show("execute", "SELECT count(*) FROM orders WHERE date_format(due, '%Y-%m') = ?", ["2024-02"]);
await show("query", { sql: "SELECT o.id, o.note FROM orders o ORDER BY id LIMIT 3", nestTables: true });
await show("query", "SELECT SQL_CALC_FOUND_ROWS id FROM orders ORDER BY id LIMIT 5, 2; SELECT FOUND_ROWS()");
await show("query", "SELECT * FROM missing");
await show("execute", "DELETE FROM orders");

// A change of user must forget the session.
const SEEN = "SELECT @@time_zone, CAST(max(seen_at) AS CHAR) FROM orders";
await connection.query("SET time_zone = '+09:30'");
await show("execute", SEEN);
await connection.changeUser({ user: "other", password: "other-secret", database: "shop" });
await show("execute", SEEN);
await connection.end();
