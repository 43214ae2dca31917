# frozen_string_literal: true

# Prints what Active Record sees. The argument is a URL.
require 'active_record'

ActiveRecord::Base.establish_connection(ARGV.fetch(0))

# Its attributes come from the catalog.
class Order < ActiveRecord::Base; end

def show
  puts yield.inspect
rescue ActiveRecord::StatementInvalid => e
  puts "error\t#{e.cause.error_number}"
end

[0, 1495, 2990].each do |offset|
  Order.order(:created_at, :id).limit(20).offset(offset).each { |order| show { order.attributes } }
end
chosen = Order.where(created_at: Time.utc(2024, 1, 1, 5, 30)..).where.not(note: "it's né")
show { chosen.group(:paid).order(:paid).sum(:amount) }
show { [Order.find(1234).note, Order.last.id, chosen.exists?, Order.distinct.count(:customer_id)] }
show { Order.find_in_batches(batch_size: 700).map { |batch| batch.last.id } }
show { Order.transaction(isolation: :repeatable_read) { Order.count } }
show { Order.from('missing').count }
show { Order.delete_all }

catalog = Order.connection
show { [catalog.active?, catalog.current_database, catalog.tables.sort, catalog.primary_key('orders')] }
show { Order.columns.map { |column| [column.name, column.sql_type, column.null, column.default] } }
show { catalog.indexes('orders').map { |index| [index.name, index.columns] } }
show { catalog.foreign_keys('orders').map { |key| [key.column, key.to_table] } }
