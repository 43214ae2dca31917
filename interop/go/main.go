// Prints what go-sql-driver/mysql sees. The argument is a data source name.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/go-sql-driver/mysql"
)

func main() {
	db, err := sql.Open("mysql", os.Args[1])
	must(err)
	defer db.Close()
	must(db.Ping())

	for offset := 0; offset < 4000; offset += 1495 {
		show(db.Query("SELECT * FROM orders ORDER BY created_at, id LIMIT ? OFFSET ?", 20, offset))
	}
	show(db.Query(`SELECT paid, count(*), sum(amount), max(created_at) FROM orders
		WHERE created_at >= ? AND weight < ? AND note <> ? AND receipt <> ? GROUP BY paid ORDER BY paid`,
		time.Date(2024, 1, 1, 5, 30, 0, 5e8, time.UTC), 300.5, "it's né", []byte{0, 255}))

	// The driver cancels by closing the socket.
	soon, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	show(db.QueryContext(soon, "SELECT id FROM orders WHERE sleep(0.1) = 0"))
	show(db.Query("SELECT * FROM missing"))
	show(db.Query("DELETE FROM orders"))

	tx, err := db.BeginTx(context.Background(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	must(err)
	show(tx.Query("SELECT count(*) FROM orders"))
	must(tx.Commit())
}

func show(rows *sql.Rows, err error) {
	if err == nil {
		err = printRows(rows)
	}
	var refusal *mysql.MySQLError
	switch {
	case errors.As(err, &refusal):
		fmt.Printf("error\t%d\n", refusal.Number)
	case errors.Is(err, context.DeadlineExceeded):
		fmt.Println("error\ttimeout")
	default:
		must(err)
	}
}

func printRows(rows *sql.Rows) error {
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	cells, targets := make([]any, len(columns)), make([]any, len(columns))
	for at := range cells {
		targets[at] = &cells[at]
	}
	for rows.Next() {
		must(rows.Scan(targets...))
		for at, column := range columns {
			fmt.Printf("%s %s %v\t", column.Name(), column.DatabaseTypeName(), cells[at])
		}
		fmt.Println()
	}
	return rows.Err()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
