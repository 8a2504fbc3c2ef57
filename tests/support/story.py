"""A run told as events, for the tests of displays and reports."""

from datetime import timedelta

from dockerlanes.model import events
from dockerlanes.model.jobs import Job
from dockerlanes.model.results import AttemptResult, OmittedLane, Phase, RerunOptions, Source, now
from dockerlanes.store.record import RunRecord

HOSTILE = (
    "\x1b[31mred\x1b[0m \x00\x0b\uffff <script>alert(1)</script> ]]> &amp; [bold]x[/nope] ````\n"
    "::error::forged\n \u00a0::stop-commands::x\nsafe\r::add-mask::y\n#\x1b[0m#[error]old\n</details>last"
)


class Story:
    def __init__(self, folder, lanes, *, jobs=None, limits=None, skipped=(), began=None):
        self.folder = folder
        self.lines = {}
        self.display = None
        self.record = RunRecord(
            events.RunStarted(
                at=began or now(),
                run_id="20270102T100043Z-7f3a",
                folder=str(folder),
                lanes=[events.SelectedLane(name=name, command="true") for name in lanes],
                skipped=[OmittedLane(name=name, reason="live mode is skip") for name in skipped],
                jobs=jobs or [Job(name, (("docker", 1),), 60, "main") for name in lanes],
                limits=limits or {"docker": 2},
                estimate_seconds=60,
                plan_digest="digest",
                source=Source(),
                options=RerunOptions(),
                registry_arguments=["--registry", "my lanes"],
                github={},
            )
        )

    def last_line(self, lane):
        return self.lines.get(lane, "")

    def at(self, seconds):
        return self.record.start.at + timedelta(seconds=seconds)

    def span(self, began, ended):
        return {"started_at": self.at(began), "finished_at": self.at(ended), "elapsed_seconds": ended - began}

    def tell(self, event):
        self.record.apply(event)
        if self.display:
            self.display.show(event)

    def take_pools(self, job, seconds=0):
        self.tell(events.PoolsTaken(at=self.at(seconds), job=job))

    def free_pools(self, job, seconds=0):
        self.tell(events.PoolsFreed(at=self.at(seconds), job=job))

    def start(self, lane, began=0, attempt=1):
        self.tell(events.AttemptStarted(at=self.at(began), lane=lane, attempt=attempt))

    def end(self, lane, outcome="passed", span=(0, 1), *, attempt=1, again_in=None, log=None, **facts):
        if log is not None:
            (self.folder / f"{lane}.log").write_bytes(log.encode())
        status = int(outcome != "passed")
        result = AttemptResult(attempt=attempt, status=status, outcome=outcome, **self.span(*span), **facts)
        self.tell(events.AttemptEnded(at=self.at(span[1]), lane=lane, result=result, again_in=again_in))

    def attempt(self, lane, outcome="passed", span=(0, 1), *, attempt=1, **facts):
        self.start(lane, span[0], attempt)
        self.end(lane, outcome, span, attempt=attempt, **facts)

    def build(self, name, status="passed", span=(0, 1), *, log="", reason=None):
        path = self.folder / f"{name.replace(':', '-')}.log"
        path.write_text(log)
        self.tell(events.PhaseStarted(at=self.at(span[0]), name=name))
        phase = Phase(name=name, status=status, reason=reason, log_file=str(path), **self.span(*span))
        self.tell(events.PhaseEnded(at=self.at(span[1]), phase=phase))

    def finish(self, seconds=10, **facts):
        self.tell(events.RunEnded(at=self.at(seconds), **facts))
        return self.record.close()


def mixed_story(folder):
    return Story(folder, ["good", "shaky", "broken", "unbuilt"], skipped=["live-one"])


def play_mixed(story, *, log="first\nthe cause\n", reason="exit status 7"):
    story.build("image:app", "failed", log="no such package\n", reason="the build exited 1")
    story.tell(events.LaneAbandoned(at=story.at(1), lane="unbuilt", reason="image:app failed"))
    story.attempt("good", span=(0, 4))
    story.attempt("shaky", "timed-out", (1, 2), reason="silent for 1s", again_in=2)
    story.attempt("shaky", span=(4, 6), attempt=2)
    story.attempt("broken", "failed", (5, 10), reason=reason, log=log)
    return story.finish()
