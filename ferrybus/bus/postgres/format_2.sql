-- No table changes. Holds have kinds, a delivered file may wait for a recheck, and an abandoned one may return.
SELECT;
