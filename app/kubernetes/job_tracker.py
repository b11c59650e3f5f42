"""Keeps this replica's Jobs in step with the cluster's: list them, watch them, and list again."""

import asyncio
import logging
from http import HTTPStatus

from app.engine.writer import Writer
from app.kubernetes.cluster import JOBS, Cluster, ClusterError
from app.kubernetes.job import JobReport
from app.kubernetes.workloads import Workloads, booked_gangs

logger = logging.getLogger(__name__)
_FORBIDDEN_SECONDS = 30


class JobTracker:
    def __init__(self, writer: Writer, cluster: Cluster, workloads: Workloads) -> None:
        self._writer, self._cluster, self._workloads = writer, cluster, workloads
        self.has_answer = asyncio.Event()
        """Set once the Jobs have been listed, or that was forbidden."""
        self._has_warned = False

    async def follow(self) -> None:
        known = [*await self._writer.read(booked_gangs), *self._workloads.by_key]
        try:
            reports, version = await self._cluster.list_all(JOBS)
        except ClusterError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if not self._has_warned:
                logger.warning("Berth admits no Jobs until it has the right to list them: %s", error.detail)
            self._has_warned = True
            self.has_answer.set()
            await asyncio.sleep(_FORBIDDEN_SECONDS)
            return
        self._workloads.replace_jobs(reports, known)
        self.has_answer.set()
        del reports, known
        async for report, is_gone in self._cluster.watch(JOBS, version):
            self._workloads.put_job(JobReport(report.key) if is_gone else report)
