import pytest

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.model.results import Case

FILES = [
    "tests/test_cart.py",
    "tests/base.py",
    "api/tests/test_cart.py",
    "api/v1.2/test_users.py",
    "tests/flow.tavern.yaml",
    "shop/src/test/java/com/shop/CartIT.java",
    "web/e2e/cart.spec.ts",
    "web/e2e/admin/login.spec.ts",
    "web/e2e/shop/login.spec.ts",
    "spec/cart_spec.rb",
    "cli/install.bats",
    "crates/shop/tests/pay.rs",
]


@pytest.mark.parametrize(
    ("said", "file"),
    [
        ({"classname": "tests.test_cart"}, "tests/test_cart.py"),
        ({"classname": "api.tests.test_cart.TestA.TestB"}, "api/tests/test_cart.py"),
        ({"classname": "v1.2.test_users"}, "api/v1.2/test_users.py"),
        ({"name": "tests.test_cart"}, "tests/test_cart.py"),
        ({"classname": "tests.test_cart.TestA", "file": "tests/base.py"}, "tests/test_cart.py"),
        ({"classname": "tests.flow.tavern.yaml"}, "tests/flow.tavern.yaml"),
        ({"classname": "com.shop.CartIT$Totals"}, "shop/src/test/java/com/shop/CartIT.java"),
        ({"classname": "admin/login.spec.ts"}, "web/e2e/admin/login.spec.ts"),
        ({"file": "/workspace/web/e2e/cart.spec.ts"}, "web/e2e/cart.spec.ts"),
        ({"file": "/home/me/shop/api/tests/test_cart.py"}, "api/tests/test_cart.py"),
        ({"file": "file:///app/e2e/cart.spec.ts"}, "web/e2e/cart.spec.ts"),
        ({"file": "..\\e2e\\cart.spec.ts"}, "web/e2e/cart.spec.ts"),
        ({"file": "./spec/cart_spec.rb", "classname": "spec.cart_spec"}, "spec/cart_spec.rb"),
        ({"classname": "install.bats"}, "cli/install.bats"),
        ({"classname": "shop::pay"}, "crates/shop/tests/pay.rs"),
        ({"classname": "test_cart"}, None),
        ({"file": "login.spec.ts"}, None),
        ({"file": "other/cart.spec.ts"}, None),
        ({"file": "/workspace/other/e2e/cart.spec.ts"}, None),
        ({"classname": "tests.base.test_other"}, None),
        ({"classname": "org.other.CartIT"}, None),
        ({"classname": "install"}, None),
        ({"name": "", "file": "/"}, None),
    ],
)
def test_a_case_is_tied_to_one_file_or_to_none(said, file):
    assert CaseFiles(FILES).file_of(Case(**{"name": "it", "outcome": "passed"} | said)) == file
