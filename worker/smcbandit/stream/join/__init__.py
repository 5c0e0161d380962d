"""The ids of recent trials (impressions, or clicks), and the outcomes that wait for one."""
