class ShopRouter:
    alias = "riffle"

    def db_for_read(self, model, **hints):
        return self.alias if model._meta.app_label == "site_under_test" else None
