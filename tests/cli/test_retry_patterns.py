def test_retry_on_ignores_colours_and_a_pattern_that_takes_too_long_is_named(project):
    project.registry(r"""
        [settings]
        fail-fast = false
        [templates.t]
        retries = 1
        retry-delay = "0s"
        [lanes.coloured]
        extends = "t"
        retry-on = "^error: busy$"
        run = 'printf "\033[31merror:\033[0m busy\r\n"; test $LANE_ATTEMPT = 2'
        [lanes.slow]
        extends = "t"
        retry-on = "(0|00)+$"
        run = 'printf "%0200d!\n" 0; test $LANE_ATTEMPT = 2'
    """)
    result = project.run("all", code=1)
    assert project.outcomes() == {"coloured": "flaky", "slow": "failed"}
    assert "slow: not retried, since `retry-on` took too long" in result.err
