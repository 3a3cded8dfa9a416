def pytest_addoption(parser):
    parser.addoption(
        "--agent",
        choices=("fix", "stock"),
        default="fix",
        help="the agent that the functional tests run",
    )
    parser.addoption(
        "--record-stock",
        action="store_true",
        help="write down which recordings this release's stock agent gets wrong",
    )
    parser.addoption(
        "--audit-all",
        action="store_true",
        help="audit after every scenario, not only after a few",
    )
    parser.addoption(
        "--all-scenarios",
        action="store_true",
        help="run the whole list of scenarios, not only those marked for CI",
    )
