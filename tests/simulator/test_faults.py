from ihbench_async.simulator import Call, Context, Fault
from ihbench_async.simulator.call_log import Protocol
from ihbench_async.simulator.faults import RECOVERABLE, FaultPlan, Injection


def call(kind="agent", model="model"):
    return Call(
        protocol=Protocol.CHAT, model=model, kind=kind, context=Context("", ()), settings={}
    )


def strikes(plan, calls):
    return [injection and injection.fault for injection in map(plan.for_call, calls)]


def scripted(injection):
    plan = FaultPlan(0, (), 0)
    plan.scripted.append(injection)
    return plan


def test_a_script_skips_some_chances_and_then_takes_some():
    plan = scripted(Injection(Fault.HANG, times=2, after=1))
    assert strikes(plan, [call()] * 4) == [None, Fault.HANG, Fault.HANG, None]


def test_a_script_can_be_narrowed_to_judges_and_to_a_model():
    plan = scripted(Injection(Fault.HANG, times=None, kind="judge", model="model"))
    calls = [call(), call("tf"), call("rq"), call("rq", "other")]
    assert strikes(plan, calls) == [None, Fault.HANG, Fault.HANG, None]


def test_a_models_outcomes_spare_the_judge_unless_aimed_at_it():
    assert strikes(scripted(Injection(Fault.SILENT)), [call("tf"), call()]) == [None, Fault.SILENT]


def test_random_faults_follow_the_seed_and_the_rate():
    first, again, other = (
        strikes(FaultPlan(0.2, RECOVERABLE, seed), [call()] * 1000) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert 750 < first.count(None) < 850
    assert {Fault.UNUSABLE_VERDICT, Fault.REFUSED_UPGRADE, Fault.HANG}.isdisjoint(first)
