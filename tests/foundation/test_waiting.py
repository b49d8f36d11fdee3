import asyncio
import gc

from ferrybus.foundation.waiting import shielded


def test_shielded_work_outlives_a_cancelled_caller_and_fails_quietly(caplog):
    async def main():
        work = asyncio.get_running_loop().create_future()
        caller = asyncio.create_task(shielded(work))
        await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller])
        assert (caller.cancelled(), work.done()) == (True, False)
        work.set_exception(OSError("late"))
        await asyncio.sleep(0)

    asyncio.run(main())
    gc.collect()
    assert "late" not in caplog.text
