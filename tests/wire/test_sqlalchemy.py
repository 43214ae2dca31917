import pandas
import pytest
import sqlalchemy as sa


@pytest.fixture
def engines(urls):
    engines = [sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:")) for url in urls]
    yield engines
    for engine in engines:
        engine.dispose()


def reflected(engine):
    metadata = sa.MetaData()
    metadata.reflect(engine)
    return metadata.tables


def test_reflection_finds_the_same_schema(engines):
    def schema(engine):
        tables = reflected(engine).values()
        definitions = [sa.schema.CreateTable(table) for table in tables]
        definitions += [sa.schema.CreateIndex(index) for table in tables for index in table.indexes]
        return sorted(str(definition.compile(engine)) for definition in definitions), sa.inspect(engine).get_enums()

    sharded, whole = map(schema, engines)
    assert sharded == whole


@pytest.mark.parametrize("options", [{}, {"yield_per": 7}], ids=["whole", "cursor"])
def test_a_deep_page_of_a_join(engines, options):
    def page(engine):
        tables = reflected(engine)
        orders, customers = tables["orders"], tables["customers"]
        query = sa.select(orders, customers.c.name).join(customers).where(orders.c.status.in_(["new", "paid"]))
        with engine.connect().execution_options(**options) as connection:
            total = connection.scalars(sa.select(sa.func.count()).select_from(query.subquery())).all()
            return total, connection.execute(query.order_by(orders.c.created_at, orders.c.id).slice(1900, 1925)).all()

    sharded, whole = map(page, engines)
    assert sharded == whole
    assert len(sharded[1]) == 25


@pytest.mark.parametrize("source", ["orders", "SELECT customer_id AS id, sum(amount) FROM orders GROUP BY 1"])
def test_pandas_reads_a_table_and_a_query(engines, source):
    sharded, whole = (pandas.read_sql(source, engine, index_col="id").sort_index() for engine in engines)
    pandas.testing.assert_frame_equal(sharded, whole)
