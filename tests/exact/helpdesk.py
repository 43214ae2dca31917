"""A multi-tenant schema as an ORM would make it. Agents and teams are sharded by their own ids."""

SCHEMA = [
    "CREATE TABLE plans (id int NOT NULL PRIMARY KEY, name varchar(9) NOT NULL)",
    """CREATE TABLE accounts (id int NOT NULL PRIMARY KEY, plan_id int NOT NULL,
        FOREIGN KEY (plan_id) REFERENCES plans (id))""",
    """CREATE TABLE users (id int NOT NULL PRIMARY KEY, account_id int NOT NULL, name varchar(9) NOT NULL,
        FOREIGN KEY (account_id) REFERENCES accounts (id))""",
    "CREATE TABLE teams (id int NOT NULL PRIMARY KEY, name varchar(9) NOT NULL)",
    "CREATE TABLE agents (id int NOT NULL PRIMARY KEY, team_id int NOT NULL, region int NOT NULL)",
    """CREATE TABLE tickets (id int NOT NULL PRIMARY KEY, account_id int NOT NULL, author_id int NOT NULL,
        assignee_id int,
        agent_id int, opened int NOT NULL, FOREIGN KEY (account_id) REFERENCES accounts (id),
        FOREIGN KEY (author_id) REFERENCES users (id), FOREIGN KEY (assignee_id) REFERENCES users (id))""",
    "CREATE INDEX tickets_by_time ON tickets (opened, id)",
    "CREATE INDEX tickets_by_account ON tickets (account_id)",
]
ACCOUNTS, TICKETS, AGENTS, TEAMS = 30, 3000, 600, 60
KEYS = {
    "riffle.table.plans.replicated": True,
    "riffle.table.accounts.shardKey": "id",
    "riffle.table.users.shardKey": "account_id",
    "riffle.table.tickets.shardKey": "account_id",
}


def load(cluster):
    def ticket(key):
        account = key % ACCOUNTS
        assignee, agent = account + ACCOUNTS if key % 7 else "NULL", key * 7 % AGENTS if key % 11 else "NULL"
        return account, f"{key}, {account}, {account + key % 4 * ACCOUNTS}, {assignee}, {agent}, {key * 37 % 1009}"

    cluster.run(*SCHEMA)
    cluster.insert("plans", [(None, "0, 'free'"), (None, "1, 'paid'")])
    cluster.insert("accounts", ((key, f"{key}, {key % 2}") for key in range(ACCOUNTS)))
    cluster.insert(
        "users", ((key % ACCOUNTS, f"{key}, {key % ACCOUNTS}, 'u{key % 17}'") for key in range(4 * ACCOUNTS))
    )
    cluster.insert("teams", ((key // 2, f"{key}, 't{key}'") for key in range(TEAMS)))
    cluster.insert("agents", ((key // 5, f"{key}, {key * 13 % TEAMS}, {key % 4}") for key in range(AGENTS)))
    cluster.insert("tickets", map(ticket, range(TICKETS)))
    return cluster
