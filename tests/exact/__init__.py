"""Riffle's answers, compared with those of one unsharded database."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.cluster")
