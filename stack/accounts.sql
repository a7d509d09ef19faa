-- Run by psql when the database is first created. Oddwatch writes; Grafana can only read.
\set writer `cat /run/passwords/writer`
\set reader `cat /run/passwords/reader`

create role oddwatch login password :'writer';
create role grafana login password :'reader';
alter role grafana set statement_timeout = '30s';
create database oddwatch owner oddwatch;
revoke temporary on database oddwatch from public;

\connect oddwatch
alter default privileges for role oddwatch grant select on tables to grafana;
