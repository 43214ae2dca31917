// Prints what Sequelize sees. The argument is a PostgreSQL URL.
import { DataTypes, Op, Sequelize, Transaction } from "sequelize";

const sequelize = new Sequelize(process.argv[2], { logging: false, timezone: "+05:30" });
const columns = {
  created_at: DataTypes.DATE,
  amount: DataTypes.DECIMAL,
  paid: DataTypes.BOOLEAN,
  note: DataTypes.STRING,
  receipt: DataTypes.BLOB,
  details: DataTypes.JSONB,
  items: DataTypes.ARRAY(DataTypes.INTEGER),
};
const Order = sequelize.define("order", columns, { timestamps: false });
const show = (value) => console.log(JSON.stringify(value));

for (const offset of [0, 1495, 2990]) {
  show(await Order.findAndCountAll({ order: ["created_at", "id"], limit: 20, offset }));
}
const where = { created_at: { [Op.gte]: new Date("2024-01-01T05:30:00.5Z") }, note: { [Op.ne]: "it's né" } };
show(await Order.sum("amount", { where }));
show(await Order.findByPk(1234));
const isolationLevel = Transaction.ISOLATION_LEVELS.REPEATABLE_READ;
show(await sequelize.transaction({ isolationLevel }, (transaction) => Order.count({ transaction })));

const catalog = sequelize.getQueryInterface();
show(await catalog.showAllTables());
show(await catalog.describeTable("orders"));
show(await catalog.showIndex("orders"));
await Order.destroy({ where }).catch((error) => console.log(`error\t${error.original.code}`));
await sequelize.close();
